//! Only holders of the cluster key get in.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use ballista_core::serde::protobuf::GetJobStatusParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::Cluster;
use crate::support::{Lab, Ran, assert_has};

const VARIABLE: &str = "LATTICEQL_CLUSTER_KEY";

/// The authority of a key, and a certificate that it has issued.
fn credentials(key: KeyPair) -> (Certificate, Identity) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, key).unwrap();
    let own_key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["latticeql".to_owned()]).unwrap();
    let certificate = certificate.signed_by(&own_key, &authority).unwrap();
    (
        Certificate::from_pem(authority.pem()),
        Identity::from_pem(certificate.pem(), own_key.serialize_pem()),
    )
}

/// Whether a call gets as far as the server's own code, if only to be told that there is no such call.
async fn is_answered(address: &str, tls: Option<ClientTlsConfig>) -> bool {
    let endpoint = match tls {
        Some(tls) => Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls),
        None => Endpoint::from_shared(format!("http://{address}")),
    };
    let Ok(channel) = endpoint.unwrap().connect().await else { return false };
    let reply =
        SchedulerGrpcClient::new(channel).get_job_status(GetJobStatusParams::default()).await;
    reply.err().is_none_or(|status| status.code() == tonic::Code::Unimplemented)
}

#[tokio::test]
async fn each_port_refuses_a_client_without_the_key() {
    let mut cluster = Cluster::start();
    let tasks = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (scheduler, task_port) = (cluster.url[5..].to_owned(), tasks.port().to_string());
    let results =
        cluster.serve(&["executor", "--scheduler", &scheduler, "--task-port", &task_port]);

    let key = std::fs::read_to_string(std::env::var(VARIABLE).unwrap()).unwrap();
    let (authority, holder) = credentials(KeyPair::from_pem(&key).unwrap());
    let (_, stranger) = credentials(KeyPair::generate().unwrap());
    // The client trusts the server, so that any refusal is the server's.
    let tls = ClientTlsConfig::new().domain_name("latticeql").ca_certificate(authority);
    for address in [scheduler, results, tasks.to_string()] {
        assert!(
            is_answered(&address, Some(tls.clone().identity(holder.clone()))).await,
            "{address}"
        );
        for refused in [None, Some(tls.clone()), Some(tls.clone().identity(stranger.clone()))] {
            assert!(!is_answered(&address, refused).await, "{address}");
        }
    }
}

/// The command, with the key in the lab's own home folder.
fn at_home(lab: &Lab, arguments: &[&str]) -> Command {
    let mut command = lab.command(arguments);
    command.env_remove(VARIABLE);
    command
}

#[test]
fn the_first_scheduler_makes_a_private_key_and_other_users_are_told_of_it() {
    let (owner, other) = (Lab::new(), Lab::new());
    let mut scheduler =
        at_home(&owner, &["scheduler", "--port", "0"]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(scheduler.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = line.rsplit(' ').next().unwrap();
    let connect = |lab: &Lab| {
        Ran::from(at_home(lab, &["--cluster", url, "-c", "SHOW TABLES"]).output().unwrap())
    };
    let key = ".latticeql/cluster.key";
    let set_mode = |lab: &Lab, mode| {
        std::fs::set_permissions(lab.path(key), PermissionsExt::from_mode(mode)).unwrap()
    };

    let (allowed, without_key) = (connect(&owner), connect(&other));
    other.write(key, KeyPair::generate().unwrap().serialize_pem());
    set_mode(&other, 0o600);
    let with_another = connect(&other);
    let executor = Ran::from(at_home(&other, &["executor", "--scheduler", url]).output().unwrap());
    let mode = owner.path(key).metadata().unwrap().permissions().mode() & 0o777;
    set_mode(&owner, 0o644);
    let exposed = connect(&owner);
    scheduler.kill().unwrap();
    scheduler.wait().unwrap();

    assert_eq!((allowed.status, mode), (Some(0), 0o600), "{}", allowed.err);
    for (ran, cause) in [
        (without_key, "No such file"),
        (with_another, "is another key"),
        (executor, "is another key"),
        (exposed, "chmod 600"),
    ] {
        assert_eq!(ran.status, Some(1));
        assert_has(&ran.err, &["accepts only holders of its cluster key", key, cause, VARIABLE]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hosts_own_scheduler_serves_clients_but_gets_no_executor_of_ours() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, config) =
        (listener.local_addr().unwrap().to_string(), SchedulerConfig::default());
    let cluster = BallistaCluster::new_from_config(&config).await.unwrap();
    let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config));
    tokio::spawn(start_grpc_service_with_listener(listener, server.await.unwrap()));

    let lab = Lab::new();
    latticeql::cluster::connect(&lab.ctx, &address).await.unwrap();
    let executor = lab.run(&["executor", "--scheduler", &address]);
    assert_eq!(executor.status, Some(1));
    assert_has(&executor.err, &["cannot reach the scheduler"]);
}
