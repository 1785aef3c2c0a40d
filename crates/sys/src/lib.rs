//! All unsafe code, behind a safe API.

pub mod bpf;
mod datagram;
mod process;
mod socket;
pub mod xsk;

pub use datagram::{BATCH, MAX_DATAGRAM, ReceiveBatch, ReturnPath, send_batch};
pub use process::{User, interrupt, is_ignored};
pub use socket::{
    Poller, ReceiveQueue, accept_fast_open, ignore_path_mtu, queue_count, receive_queue,
    report_destination, set_buffer_sizes, unsent_bytes,
};

fn check(result: libc::c_int) -> std::io::Result<()> {
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

mod deleted_files;
mod heap;
mod map;
mod memory;
mod prefetch;
mod write_back;

pub use deleted_files::mapped_deleted_files;
pub use heap::{bound_idle_heap, trim_heap};
pub use map::Map;
pub use memory::{memory_limit, memory_room};
pub use prefetch::prefetch;
pub use write_back::{WriteBack, start_write_back};
