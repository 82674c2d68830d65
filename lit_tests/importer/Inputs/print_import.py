"""Print a model as the importer gives it to the rules."""

import sys

from tmpatch.importer import import_graph

import_graph(sys.argv[1]).operation.print(enable_debug_info=True, use_local_scope=True)
