//! `latticeql demo`: the main job from start to end, on simulated data.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::failure::{Failure, Outcome};
use super::shell::Shell;
use super::simulate::{self, MASSES};
use crate::session::splitter::statements;

const SCRIPT: &str = include_str!("../../sql/demo.sql");

/// This file marks a folder that the demo may overwrite. Names cannot tell, since its files are named like
/// real ones.
const MARKER: &str = ".latticeql-demo";

pub(super) async fn run(shell: &mut Shell, dir: Option<PathBuf>) -> Outcome {
    let temporary;
    let folder = match &dir {
        Some(dir) => dir.as_path(),
        None => {
            temporary = tempfile::Builder::new().prefix("latticeql-demo-").tempdir()?;
            temporary.path()
        }
    };
    claim(folder).map_err(|error| Failure::Error(format!("{}: {error}", folder.display())))?;

    // With relative paths the statements can be copied as they are shown.
    std::env::set_current_dir(folder)?;
    simulate::write_all().await?;
    writeln!(
        io::stdout(),
        "-- Simulated an ensemble whose lowest mass is {}, a study of four more, and a year of weather, in {}",
        MASSES[0],
        folder.display()
    )?;

    if dir.is_none() {
        writeln!(
            io::stdout(),
            "-- To keep the files and try your own queries, run: latticeql demo DIR"
        )?;
    }

    for statement in statements(&SCRIPT.replace("$MASS", &MASSES[0].to_string())) {
        writeln!(io::stdout(), "\n{statement};")?;
        shell.run(&statement).await?;
    }
    Ok(())
}

/// Makes the folder, and marks it as the demo's own.
fn claim(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    if !folder.join(MARKER).exists() && folder.read_dir()?.next().is_some() {
        return Err(io::Error::other(
            "is not empty, and the demo might overwrite your files. Give it a new folder",
        ));
    }
    std::fs::write(folder.join(MARKER), "")
}
