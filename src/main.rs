//! The `latticeql` command.

#[global_allocator]
static ALLOCATOR: latticeql::CommandAllocator = latticeql::CommandAllocator;

fn main() -> std::process::ExitCode {
    latticeql::run_command(std::env::args_os().collect()).into()
}
