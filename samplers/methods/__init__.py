"""The guidance rules. A method is one file here, and one entry in this table."""

from ..guide import Method
from .figd import Figd
from .figd_paper import FigdPaper
from .freedom import Freedom
from .lgd_mc import LgdMc
from .mpgd import Mpgd

METHODS: dict[str, type[Method]] = {"figd": Figd, "figd_paper": FigdPaper, "mpgd": Mpgd, "freedom": Freedom, "lgd_mc": LgdMc}
