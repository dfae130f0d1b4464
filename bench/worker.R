# Times one R contestant, by the same rules as worker.py.
args <- setNames(
  as.list(commandArgs(trailingOnly = TRUE)),
  c("package", "setup", "call", "loglik", "folder", "budget", "output")
)
suppressPackageStartupMessages(library(args$package, character.only = TRUE))
budget <- as.numeric(args$budget)
call <- str2expression(args$call)
linux <- file.exists("/proc/self/clear_refs")

# Reads an array of numbers or booleans in NumPy's documented .npy format, version 1.
read_npy <- function(path) {
  file <- file(path, "rb")
  on.exit(close(file))
  readBin(file, "raw", 8)
  header <- readChar(file, readBin(file, "integer", size = 2, signed = FALSE))
  shape <- scan(text = gsub(",", " ", sub(".*\\((.*)\\).*", "\\1", header)), quiet = TRUE)
  type <- if (grepl("'<f", header)) "double" else "integer"
  size <- as.integer(sub(".*'descr': '..([0-9])'.*", "\\1", header))
  values <- as.double(readBin(file, type, prod(shape), size))
  if (length(shape) < 2) return(values)
  matrix(values, shape[1], shape[2], byrow = grepl("'fortran_order': False", header))
}

prepared <- function(size) {
  scope <- new.env(parent = globalenv())
  for (path in list.files(file.path(args$folder, size), full.names = TRUE)) {
    scope[[tools::file_path_sans_ext(basename(path))]] <- read_npy(path)
  }
  eval(str2expression(args$setup), scope)
  scope
}

peak_memory <- function() {
  if (!linux) return(NaN)
  1024 * as.numeric(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)))
}

now <- function() as.numeric(Sys.time())

invisible(eval(call, prepared("small")))

scope <- prepared("full")
times <- numeric()
invisible(gc())
if (linux) cat("5", file = "/proc/self/clear_refs")
before <- peak_memory()
deadline <- now() + budget
while (length(times) < 2 || now() < deadline) {
  start <- now()
  result <- eval(call, scope)
  elapsed <- now() - start
  times <- c(times, elapsed)
  if (length(times) == 1) {
    memory <- peak_memory() - before
    loglik <- eval(str2expression(args$loglik), list(result = result), scope)
    if (elapsed > 20) break
  }
  rm(result)
}
seconds <- median(if (length(times) > 1) times[-1] else times)
cat(sprintf("%.17g", c(seconds, memory, loglik)), file = args$output)
