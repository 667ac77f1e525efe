//! The `migrate` program.

fn main() -> std::process::ExitCode {
    eks_migrate::main()
}
