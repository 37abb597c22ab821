//! A stand-in for libcuda that runs kernels on the PTX simulator.
//!
//! It takes the strictest reading of the driver API: work waits in its stream until something
//! synchronises, no handle is used again, and what a context still holds at its end is a leak. A
//! call that breaks a rule fails, and is also reported on standard error as a [`MISUSE`].
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `STAND_IN_SMS` | `80` | The SM of each device, with spaces between |
//! | `STAND_IN_VERSION` | `12090` | The driver's CUDA version |
//! | `STAND_IN_MEMORY` | no limit | The bytes of each device |
//! | `STAND_IN_FAIL` | | `FUNCTION STATUS [N]`: that function gives that status, after its first N calls |
//! | `STAND_IN_LOG` | | A file that gets a line for each call |

mod api;
mod context;
mod driver;
mod machine;
mod module;
mod status;
mod stream;
mod table;
#[cfg(test)]
mod tests;

/// Starts the line that reports a broken rule.
pub const MISUSE: &str = "driver misuse";

/// What every device reports. It is small, so that a flush takes the simulator no time.
pub const L2_BYTES: u32 = 4096;

/// Events read a made-up clock, which each kernel advances by this much.
pub const KERNEL_MS: f64 = 0.25;

/// And each copy by this much, so that one in a timed span shows.
const COPY_MS: f64 = 64.0;
