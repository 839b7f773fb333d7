//! What a session holds for us: its settings and its resources.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_datafusion_err, config_err, plan_datafusion_err};
use datafusion::execution::SessionState;

use crate::formats::storage::{Background, Storage};

/// The variables of `SET latticeql.<name> = ...`.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub pushdown: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { pushdown: true }
    }
}

impl Settings {
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "latticeql";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid = |expected| {
            config_datafusion_err!("latticeql.{key}: expected {expected}, found '{value}'")
        };
        match key {
            "pushdown" => {
                self.pushdown =
                    value.to_lowercase().parse().map_err(|_| invalid("true or false"))?
            }
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!(
                    "unknown setting latticeql.{key}. The settings are: {}",
                    known.join(", ")
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name: &str, value: String, description| ConfigEntry {
            key: format!("latticeql.{name}"),
            value: Some(value),
            description,
        };
        vec![entry(
            "pushdown",
            self.pushdown.to_string(),
            "Use what a grid knows to speed queries up. The rows are the same without",
        )]
    }
}

/// What the tables of a session share.
#[derive(Debug, Default)]
pub(crate) struct Resources {
    pub background: Arc<Background>,
}

impl Resources {
    /// A table that is opened without `register` gets resources of its own.
    pub fn of(session: &dyn Session) -> Arc<Self> {
        session.config().get_extension().unwrap_or_default()
    }
}

pub(crate) fn storage(session: &dyn Session, anonymous: Option<bool>) -> Storage {
    let background = Resources::of(session).background.clone();
    Storage { runtime: session.runtime_env().clone(), background, anonymous }
}

/// The session as the type that can plan SQL.
pub(crate) fn state_of(session: &dyn Session) -> Result<&SessionState> {
    session.as_any().downcast_ref().ok_or_else(|| plan_datafusion_err!("this needs a SessionState"))
}
