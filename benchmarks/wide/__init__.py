"""Every node, method and command, on every store and on odd data, against the script that one would write instead."""
