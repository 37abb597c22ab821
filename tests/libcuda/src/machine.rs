//! The machine that the environment describes.

use std::env;
use std::str::FromStr;

use crate::status::Status;

pub struct Machine {
    pub sms: Vec<u32>,
    pub version: u32,
    pub memory_bytes: usize,
    pub failing: Option<(String, Status)>,
    /// The calls of that function that are still to succeed.
    pub spared_calls: usize,
}

impl Machine {
    pub fn from_environment() -> Self {
        let sms = env::var("STAND_IN_SMS").unwrap_or("80".into());
        let fail = env::var("STAND_IN_FAIL").unwrap_or_default();
        let mut words = fail.split_whitespace();
        let failing = words.next().map(|function| {
            (function.into(), number(words.next().expect("a function and a status")))
        });
        Self {
            sms: sms.split_whitespace().map(number).collect(),
            version: env::var("STAND_IN_VERSION").map_or(12090, |text| number(&text)),
            memory_bytes: env::var("STAND_IN_MEMORY").map_or(usize::MAX, |text| number(&text)),
            failing,
            spared_calls: words.next().map_or(0, number),
        }
    }

    /// The newest PTX that this driver compiles. CUDA 11.4 has PTX 7.4, and 12.6 brought none.
    pub fn newest_ptx(&self) -> (u32, u32) {
        let (major, minor) = (self.version / 1000, self.version % 1000 / 10);
        (major - 4, minor - u32::from(major == 12 && minor >= 6))
    }
}

fn number<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("expected a number, got `{text}`"))
}
