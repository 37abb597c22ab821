//! An open device, and the recycling of its memory. Allocating there waits for the whole device,
//! so a warm run must not do it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use gradfuse_ir::{Error, Identity, Result, ensure};

use super::constant::Constant;
use super::driver::{Address, Driver, Stream};
use super::flush::{Flush, L2};

/// The idle memory may be this many times the most that was in use at once.
const IDLE_PEAKS: usize = 2;

/// A kernel may read one element of an empty buffer.
const EMPTY_BYTES: usize = 8;

/// That of a kernel's widest load.
const ALIGNMENT: Address = 16;

/// Clones share the device's stream and its memory.
#[derive(Clone)]
pub struct Gpu(Arc<Mutex<State>>);

pub(super) struct State {
    pub driver: Box<dyn Driver>,
    /// By capacity. A run takes the first that fits, so a repeated run gets the same addresses.
    idle: BTreeSet<(usize, Address)>,
    /// The blocks that other libraries were given, and whose streams may still be using them.
    pub exported: BTreeSet<Address>,
    /// The copies of constants that loaded programs hold.
    pub constants: HashMap<Identity, Weak<Constant>>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_bytes: usize,
    /// From then on no block is larger than asked for, so that what can fit does.
    has_run_short: bool,
}

/// Device memory, which is recycled when dropped. The stream orders its next use after its last.
pub(super) struct Allocation {
    pub gpu: Gpu,
    pub address: Address,
    /// `None` for memory that is borrowed from a caller.
    capacity: Option<usize>,
}

impl Gpu {
    /// The card with this number. Every caller gets the same stream, so that tensors can pass from
    /// one program to another.
    pub fn cuda(number: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        {
            use std::collections::BTreeMap;

            static OPEN: Mutex<BTreeMap<usize, Weak<Mutex<State>>>> = Mutex::new(BTreeMap::new());
            let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(state) = open.get(&number).and_then(Weak::upgrade) {
                return Ok(Self(state));
            }
            let gpu = Self::over(super::nvidia::Nvidia::open(number)?);
            open.insert(number, Arc::downgrade(&gpu.0));
            Ok(gpu)
        }
        #[cfg(not(feature = "cuda"))]
        Err(Error::Unsupported(format!("GPU {number} needs a build with the feature `cuda`")))
    }

    /// A new simulated device.
    pub fn simulated() -> Result<Self> {
        #[cfg(feature = "cuda-sim")]
        return Ok(Self::over(super::simulated::Simulated::default()));
        #[cfg(not(feature = "cuda-sim"))]
        Err(Error::Unsupported("the simulator needs a build with the feature `cuda-sim`".into()))
    }

    pub fn sm(&self) -> u32 {
        self.lock().driver.sm()
    }

    /// The stream on which programs run, unless they are given another.
    pub fn stream(&self) -> Stream {
        self.lock().driver.stream()
    }

    /// Waits for [`Self::stream`].
    pub fn wait(&self) -> Result<()> {
        self.lock().driver.wait_for_stream()
    }

    #[cfg(any(feature = "cuda", feature = "cuda-sim"))]
    fn over(driver: impl Driver + 'static) -> Self {
        let (driver, idle) = (Box::new(driver), BTreeSet::new());
        let state = State {
            driver,
            idle,
            exported: BTreeSet::new(),
            constants: HashMap::new(),
            idle_bytes: 0,
            used_bytes: 0,
            peak_bytes: 0,
            has_run_short: false,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Drop no [`Allocation`] while this is held.
    /// The time between events on the stream before and after `work`. The simulator has none.
    pub(crate) fn time(
        &self,
        l2: L2,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Duration>> {
        let flush = Flush::new(self, l2)?;
        flush.submit(&mut *self.lock().driver)?;
        self.lock().driver.start_timer()?;
        work()?;
        self.lock().driver.stop_timer()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let mut state = self.lock();
        let (capacity, address) = state.take(if bytes == 0 { EMPTY_BYTES } else { bytes })?;
        state.used_bytes += capacity;
        state.peak_bytes = state.peak_bytes.max(state.used_bytes);
        Ok(Allocation { gpu: self.clone(), address, capacity: Some(capacity) })
    }

    /// Only a buffer that holds something needs an address: an empty one gets memory of ours.
    pub(super) fn borrow(&self, address: Address, bytes: usize) -> Result<Allocation> {
        if bytes == 0 {
            return self.allocate(0);
        }
        ensure!(
            address != 0 && address.is_multiple_of(ALIGNMENT),
            "expected GPU memory that starts at a multiple of {ALIGNMENT} bytes, got {address:#x}"
        );
        Ok(Allocation { gpu: self.clone(), address, capacity: None })
    }
}

impl State {
    fn take(&mut self, bytes: usize) -> Result<(usize, Address)> {
        let most = if self.has_run_short { bytes } else { bytes.saturating_mul(2) };
        if let Some(&block) = self.idle.range((bytes, 0)..=(most, Address::MAX)).next() {
            if self.exported.contains(&block.1) {
                self.wait_for_consumers()?;
            }
            self.idle.remove(&block);
            self.idle_bytes -= block.0;
            return Ok(block);
        }
        let mut address = self.driver.allocate(bytes)?;
        if address.is_none() && !self.idle.is_empty() {
            self.free_idle();
            address = self.driver.allocate(bytes)?;
        }
        self.has_run_short |= address.is_none();
        address.map(|address| (bytes, address)).ok_or_else(|| {
            let used = self.used_bytes;
            Error::Limit(format!("the GPU is out of memory: {bytes} bytes do not fit beside the {used} that are in use"))
        })
    }

    /// DLPack tells no stream on release, and the one given on export may be gone by then.
    fn wait_for_consumers(&mut self) -> Result<()> {
        self.driver.wait_for_device()?;
        self.idle.iter().for_each(|(_, address)| _ = self.exported.remove(address));
        Ok(())
    }

    pub fn free_idle(&mut self) {
        if self.idle.iter().any(|(_, address)| self.exported.contains(address)) {
            // The driver repeats a kernel's failure to every later call.
            _ = self.wait_for_consumers();
        }
        std::mem::take(&mut self.idle)
            .into_iter()
            .for_each(|(_, address)| self.driver.free(address));
        self.idle_bytes = 0;
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.free_idle();
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(capacity) = self.capacity else { return };
        let mut state = self.gpu.lock();
        state.used_bytes -= capacity;
        if state.idle_bytes + capacity > IDLE_PEAKS * state.peak_bytes {
            state.free_idle();
        }
        state.idle.insert((capacity, self.address));
        state.idle_bytes += capacity;
    }
}
