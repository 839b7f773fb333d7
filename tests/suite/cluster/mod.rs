//! A real scheduler and two executors, each a process on loopback with one slot.

mod faults;
mod keys;
mod results;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{BINARY, Lab};

/// More than the executors have slots.
const PARTITIONS: usize = 5;

pub struct Cluster {
    url: String,
    /// The scheduler, then the executors.
    servers: Vec<Child>,
    /// Where each executor keeps its results.
    work: [TempDir; 2],
}

impl Cluster {
    fn start() -> Self {
        Self::with(&[])
    }

    fn with(scheduler_options: &[&str]) -> Self {
        let work = [(); 2].map(|()| TempDir::new().unwrap());
        let folders = work.each_ref().map(|folder| folder.path().to_str().unwrap().to_owned());
        let mut cluster = Self { url: String::new(), servers: Vec::new(), work };
        let url = cluster.serve(&[&["scheduler", "--port", "0"], scheduler_options].concat());
        assert!(url.starts_with("df://127.0.0.1:"), "{url}");
        for folder in &folders {
            let address = cluster.serve(&[
                "executor",
                "--scheduler",
                &url[5..],
                "--port",
                "0",
                "--slots",
                "1",
                "--work-dir",
                folder,
            ]);
            assert!(address.starts_with("127.0.0.1:"), "{address}");
        }
        cluster.url = url;
        cluster
    }

    /// Starts a server in another folder than any client's, and gives the address that it announces.
    fn serve(&mut self, arguments: &[&str]) -> String {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir("/").stdout(Stdio::piped()).stderr(Stdio::null());
        self.servers.push(command.spawn().unwrap());
        let out = self.servers.last_mut().unwrap().stdout.take().unwrap();
        let line = BufReader::new(out).lines().next().expect("the server has ended").unwrap();
        line.rsplit(' ').next().unwrap().to_owned()
    }

    async fn connect(&self, lab: &Lab) {
        latticeql::cluster::connect(&lab.ctx, &self.url).await.unwrap();
        lab.rows(&format!("SET datafusion.execution.target_partitions = {PARTITIONS}")).await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
