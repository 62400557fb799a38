# Sourced when the project is created.
set_property STEPS.PHYS_OPT_DESIGN.IS_ENABLED true [get_runs impl_1]
set_property STEPS.ROUTE_DESIGN.TCL.POST [file normalize check_timing.tcl] [get_runs impl_1]
# timing.xdc refers to derived clocks, which exist only in the implemented design.
foreach constraint_file [get_files -quiet *timing.xdc] {
    set_property USED_IN_SYNTHESIS false $constraint_file
}
