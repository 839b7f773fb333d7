//! Measures this process's use of memory and of the CPU.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

const SAMPLE_EVERY: Duration = Duration::from_millis(4);

/// The memory in use, in bytes. Resident memory includes mapped files, which the kernel can drop; anonymous
/// memory is what the process really holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Memory {
    pub resident: usize,
    pub anonymous: usize,
}

impl Memory {
    /// Reads the present use; `None` on systems other than Linux.
    pub fn now() -> Option<Self> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let bytes = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
        };
        Some(Self { resident: bytes("VmRSS:")?, anonymous: bytes("RssAnon:")? })
    }
}

/// Watches the memory from a thread of its own, which ends when this is dropped.
pub(crate) struct Sampler(Arc<Mutex<Option<Memory>>>);

impl Sampler {
    pub fn start() -> Self {
        let peak = Arc::new(Mutex::new(None));
        let watched = Arc::downgrade(&peak);
        std::thread::spawn(move || {
            while watched.upgrade().map(|peak| sample(&peak)).is_some() {
                std::thread::sleep(SAMPLE_EVERY);
            }
        });
        Self(peak)
    }

    /// The peak since the last call.
    pub fn take_peak(&self) -> Option<Memory> {
        sample(&self.0);
        self.0.lock().take()
    }
}

fn sample(peak: &Mutex<Option<Memory>>) {
    let mut peak = peak.lock();
    let (before, now) = (peak.unwrap_or_default(), Memory::now());
    *peak = now.map(|now| Memory {
        resident: now.resident.max(before.resident),
        anonymous: now.anonymous.max(before.anonymous),
    });
}

/// The time that all threads together have spent on a core.
pub(crate) fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)
        .try_into()
        .unwrap_or_default()
}
