//! Lets a caller stop a loop that does not end.

use std::cell::RefCell;
use std::rc::Rc;

use crate::{Error, Result};

thread_local! {
    static SHOULD_STOP: RefCell<Option<Rc<dyn Fn() -> bool>>> = const { RefCell::new(None) };
}

/// Puts the earlier test back, even after a panic.
struct Restore(Option<Rc<dyn Fn() -> bool>>);

/// Does `work`, in which each iteration of a `while` loop on this thread first asks `should_stop`. If that
/// is true, the run fails with [`Error::Interrupted`].
pub fn interruptible<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    let _restore = Restore(SHOULD_STOP.replace(Some(Rc::new(should_stop))));
    work()
}

pub(crate) fn poll() -> Result<()> {
    let should_stop = SHOULD_STOP.with_borrow(Clone::clone);
    if should_stop.is_some_and(|it| it()) { Err(Error::Interrupted) } else { Ok(()) }
}

impl Drop for Restore {
    fn drop(&mut self) {
        SHOULD_STOP.set(self.0.take());
    }
}
