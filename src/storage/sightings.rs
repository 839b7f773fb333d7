//! Lets all tables of a statement agree on something that may move at any time, such as the tip of a branch.

use std::collections::VecDeque;
use std::time::SystemTime;

use datafusion::common::Result;
use parking_lot::Mutex;

use super::Storage;

const MAX_SIGHTINGS: usize = 4096;

/// What a session has seen lately, the oldest first.
#[derive(Debug, Default)]
pub(crate) struct Sightings(Mutex<VecDeque<Sighting>>);

#[derive(Debug)]
struct Sighting {
    subject: String,
    /// When the looking began.
    time: SystemTime,
    state: String,
}

impl Storage {
    /// The state of `subject` as it was first seen in this statement. `look` is awaited if it has not been.
    pub async fn first_sighting(
        &self,
        subject: String,
        look: impl Future<Output = Result<String>>,
    ) -> Result<String> {
        let Some(start) = self.statement_start else { return look.await };
        let earlier = |sightings: &VecDeque<Sighting>| {
            let is_recent = |time| start <= time && time <= SystemTime::now();
            let mut found =
                sightings.iter().filter(|seen| seen.subject == subject && is_recent(seen.time));
            found.next().map(|seen| seen.state.clone())
        };
        if let Some(state) = earlier(&self.sightings.0.lock()) {
            return Ok(state);
        }
        let (time, state) = (SystemTime::now(), look.await?);
        let mut sightings = self.sightings.0.lock();
        if let Some(state) = earlier(&sightings) {
            return Ok(state);
        }
        if sightings.len() == MAX_SIGHTINGS {
            sightings.pop_front();
        }
        sightings.push_back(Sighting { subject, time, state: state.clone() });
        Ok(state)
    }
}
