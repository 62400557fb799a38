"""Host support for served machines: keys, connections, child servers, settings and plug-ins."""
