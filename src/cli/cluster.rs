//! The cluster's command line: `latticeql scheduler`, `latticeql executor` and `--cluster`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;

pub(super) use self::commands::{connect, executor, scheduler};
use crate::storage::scheduler_address;

#[derive(Args)]
pub(super) struct Scheduler {
    /// The address to listen on. Only holders of your cluster key are let in
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", value_parser = interface)]
    bind_host: IpAddr,

    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 50050)]
    port: u16,

    /// The name by which executors reach this machine [default: from --bind-host]
    #[arg(long, value_name = "HOST")]
    external_host: Option<String>,

    /// Give an executor up when it has been silent for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(3..86400))]
    executor_timeout: u64,
}

#[derive(Args)]
pub(super) struct Executor {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", value_parser = scheduler_address)]
    scheduler: String,

    /// The address to listen on. Only holders of your cluster key are let in
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", value_parser = interface)]
    bind_host: IpAddr,

    /// The port for results; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    port: u16,

    /// The port on which tasks are cancelled; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    task_port: u16,

    /// The name by which others reach this machine [default: from --bind-host]
    #[arg(long, value_name = "HOST")]
    external_host: Option<String>,

    /// Partitions to work on at a time [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    slots: Option<u16>,

    /// Where to keep results on their way [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
}

fn interface(host: &str) -> Result<IpAddr, String> {
    let found =
        std::net::ToSocketAddrs::to_socket_addrs(&(host, 0)).map_err(|error| error.to_string())?;
    found.map(|address| address.ip()).min().ok_or_else(|| "has no address".to_owned())
}

#[cfg(not(feature = "cluster"))]
mod commands {
    use datafusion::prelude::SessionContext;

    use crate::cli::CommonOptions;
    use crate::cli::failure::{Failure, Outcome};

    fn absent() -> Outcome {
        let cause = "this latticeql was built without the cluster. To get it, run this in its source folder: cargo install --locked --path . --features cluster";
        Err(Failure::Usage(cause.to_owned()))
    }

    pub async fn connect(_: &SessionContext, _: &str) -> Outcome {
        absent()
    }

    pub async fn scheduler(_: super::Scheduler) -> Outcome {
        absent()
    }

    pub async fn executor(_: super::Executor, _: &CommonOptions) -> Outcome {
        absent()
    }
}

#[cfg(feature = "cluster")]
mod commands {
    use std::io::{self, Write};

    use datafusion::prelude::SessionContext;

    use crate::cli::CommonOptions;
    use crate::cli::failure::Outcome;
    use crate::cluster::servers::{self, Listen};

    pub async fn connect(ctx: &SessionContext, address: &str) -> Outcome {
        Ok(crate::cluster::connect(ctx, address).await?)
    }

    /// Prints a server's address on stdout, for a script that has asked for a free port.
    fn announce(text: std::fmt::Arguments) {
        let _ = writeln!(io::stdout(), "{text}");
    }

    pub async fn scheduler(arguments: super::Scheduler) -> Outcome {
        let super::Scheduler { bind_host, port, external_host, executor_timeout } = arguments;
        let ready = |address: &str| announce(format_args!("Scheduler listening on df://{address}"));
        Ok(servers::scheduler(Listen { bind_host, port, external_host }, executor_timeout, ready)
            .await?)
    }

    pub async fn executor(arguments: super::Executor, common: &CommonOptions) -> Outcome {
        let super::Executor {
            scheduler,
            bind_host,
            port,
            task_port,
            external_host,
            slots,
            work_dir,
        } = arguments;
        let executor = servers::Executor {
            listen: Listen { bind_host, port, external_host },
            scheduler,
            task_port,
            slots: slots.map(usize::from),
            work_dir,
            memory: common.memory_limit,
        };
        Ok(executor
            .run(|address| announce(format_args!("Executor listening on {address}")))
            .await?)
    }
}
