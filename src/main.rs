//! The `migrate` program.

// Objects are trees of small allocations, which this makes and frees far faster than libc does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    eks_migrate::main()
}
