# Runs a script with the vendor's commands replaced by ones that print their arguments, a call a line.
#   tclsh vendor_recorder.tcl SCRIPT
# Any other command is an error, as it would be in the vendor's shell.

proc record {name body} {
    proc $name args "puts \[join \[linsert \$args 0 $name\] \\t\]; $body"
}

foreach name {
    open_project set_top add_files open_solution set_part create_clock set_clock_uncertainty config_compile
    csynth_design export_design
    set_param create_project set_property update_ip_catalog update_compile_order create_bd_design create_bd_cell
    apply_bd_automation connect_bd_intf_net connect_bd_net assign_bd_address validate_bd_design save_bd_design
    wait_on_run open_run report_timing_summary report_utilization current_project current_fileset make_wrapper
    create_bd_port set_max_delay
} {
    record $name {}
}
foreach name {get_bd_cells get_bd_pins get_bd_intf_pins get_bd_ports get_ports get_clocks get_files get_runs} {
    proc $name object {return $object}
}
proc get_board_parts {quiet pattern} {
    lmap version $::env(BOARD_VERSIONS) {string map [list * $version] $pattern}
}
proc get_property {name run} {return $::env(RUN_PROGRESS)}
record launch_runs {
    foreach path {runs/impl_1/system_wrapper.bit gen/sources_1/bd/system/hw_handoff/system.hwh} {
        file mkdir [file dirname project/photonest.$path]
        close [open project/photonest.$path w]
    }
}

source [lindex $argv 0]
