/// A call allocates on one thread and frees on another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A freed block of this many KiB goes back to the system at once. Kept for reuse, such blocks double
/// the memory that large results take, and save a quarter of their time.
const LARGE_BLOCK_KIB: std::ffi::c_long = 256;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, LARGE_BLOCK_KIB);
    exeat::cli::main()
}
