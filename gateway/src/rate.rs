//! Rates, and the token bucket that holds a caller to one.

use std::{
    fmt,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    pub count: u64,
    pub period: Duration,
}

pub(crate) const PERIODS: [(&str, u64); 4] =
    [("s", 1), ("min", 60), ("hour", 3600), ("day", 86_400)];

impl Rate {
    pub fn per_second(self) -> f64 {
        self.count as f64 / self.period.as_secs_f64()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = PERIODS.iter().find(|(_, seconds)| *seconds == self.period.as_secs());
        write!(f, "{}/{}", self.count, period.map_or("period", |(name, _)| name))
    }
}

/// Starts full. It can go into debt, for costs that are known only afterwards.
#[derive(Debug)]
pub(crate) struct Bucket {
    capacity: f64,
    per_second: f64,
    level: Mutex<(f64, Instant)>,
}

impl Bucket {
    pub fn new(capacity: f64, per_second: f64) -> Self {
        Self { capacity, per_second, level: Mutex::new((capacity, Instant::now())) }
    }

    /// Takes one token, or says how long until there is one.
    pub fn take(&self) -> Result<(), Duration> {
        self.with_level(|level| {
            if *level < 1.0 {
                return Err(Duration::from_secs_f64((1.0 - *level) / self.per_second));
            }
            *level -= 1.0;
            Ok(())
        })
    }

    pub fn charge(&self, tokens: usize) {
        self.with_level(|level| *level -= tokens as f64);
    }

    fn with_level<T>(&self, change: impl FnOnce(&mut f64) -> T) -> T {
        let (level, as_of) = &mut *self.level.lock();
        let now = Instant::now();
        *level = self.capacity.min(*level + (now - *as_of).as_secs_f64() * self.per_second);
        *as_of = now;
        change(level)
    }
}

impl From<Rate> for Bucket {
    fn from(rate: Rate) -> Self {
        Self::new(rate.count as f64, rate.per_second())
    }
}

/// Whole seconds, rounded up, so that whoever waits that long is let in.
pub(crate) fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs() + 1
}
