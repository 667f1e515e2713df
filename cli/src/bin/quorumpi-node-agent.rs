//! The daemon that runs a board's pods.

fn main() -> std::process::ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread();
    quorumpi::daemon::main_with_file(
        quorumpi::daemon::NODE_AGENT,
        runtime,
        quorumpi_node_agent::run_with_file,
    )
}
