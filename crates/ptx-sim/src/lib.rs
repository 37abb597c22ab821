//! An interpreter of PTX text that fails where a GPU's behaviour would be undefined.
//!
//! It knows nothing of the compiler. `docs/simulator.md` lists its checks and instructions.
//!
//! ```
//! use gradfuse_ptx_sim::{Device, Module};
//!
//! let module = Module::parse(
//!     ".version 7.0 .target sm_80 .address_size 64
//!     .entry seven(.param .u64 out) {
//!         .reg .b64 %out;
//!         ld.param.u64 %out, [out];
//!         st.global.u8 [%out], 7;
//!     }",
//! )?;
//! let mut device = Device::default();
//! let out = device.allocate(1)?;
//! let traffic = device.launch(&module.kernel("seven").unwrap(), 1, 1, &[out])?;
//! let mut result = [0];
//! device.read(out, &mut result)?;
//! assert_eq!((result, traffic.bytes, traffic.sectors), ([7], 1, 1));
//! # Ok::<(), gradfuse_ptx_sim::Error>(())
//! ```

mod approximation;
mod code;
mod decode;
mod device;
mod error;
mod format;
mod global;
mod memory;
mod module;
mod order;
mod races;
mod region;
mod run;
mod syntax;
mod traffic;

pub use device::Device;
pub use error::{Error, Fault};
pub use module::{Kernel, Module};
pub use traffic::Traffic;

/// The compute capability of the simulated device.
pub const SM: u32 = 80;
