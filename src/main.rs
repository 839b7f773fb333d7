//! The `latticeql` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    latticeql::run_command(std::env::args_os().collect()).into()
}
