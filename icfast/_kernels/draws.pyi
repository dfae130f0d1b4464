from icfast._kernels.links import Link
from icfast._kernels.location_scale import Form, LocationScale

class LocationScaleDraws(LocationScale):
    def __init__(
        self, link: Link, form: Form, log_time: bool, offset_shifts_time: bool = ...
    ) -> None: ...
