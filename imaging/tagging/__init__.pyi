from .grid import TagGrid as TagGrid
from .grid import find_grid as find_grid
from .lines import combine_lines as combine_lines
from .quads import Quads as Quads
from .quads import detect_quads as detect_quads
