# Runs after routing. Vivado would otherwise write a bitstream that fails timing.
report_cdc -details -file clock_crossings.rpt
foreach check {setup hold} {
    set slack_ns [get_property SLACK [get_timing_paths -$check -max_paths 1]]
    if {$slack_ns < 0} {
        error "the worst $check slack is $slack_ns ns: see the timing summary in [pwd]"
    }
}
