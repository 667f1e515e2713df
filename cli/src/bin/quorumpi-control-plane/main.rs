//! The daemon that holds a board's share of the control plane.

mod sparse;

#[global_allocator]
static ALLOCATOR: sparse::Sparse = sparse::Sparse;

fn main() -> std::process::ExitCode {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2);
    quorumpi::daemon::main(
        quorumpi::daemon::CONTROL_PLANE,
        runtime,
        quorumpi_control_plane::run,
    )
}
