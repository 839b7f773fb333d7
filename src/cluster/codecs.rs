//! The codecs that put our tables, scans and functions into the plans that Ballista sends about.

use std::sync::Arc;

use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, exec_datafusion_err, internal_datafusion_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::execution::{SessionStateDefaults, TaskContext};
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::describe::{describe, is_ours};
use super::scan::{self, DescribedTable};
use super::table_opener::TableOpener;
use crate::grid::reduce::weighted_groups::Stage;
use crate::query::weighted::weighted_functions;

/// The bytes that begin each message of ours. No protobuf message starts with a zero.
const MARK: &[u8] = b"\0latticeql ";

/// The release, which follows the mark. Another release may cut a table into other parts, which would lose
/// or double rows.
const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), "\0");

/// The most bytes that a message inflates to.
const MAX_MESSAGE_BYTES: u64 = 1 << 28;

/// The logical and the physical codec for the scheduler, the executors and the clients of a cluster.
///
/// A plan carries the locations of files, their identity as planned, and selections; never values or
/// credentials. All processes must use the same release of latticeql.
#[derive(Clone, Debug)]
pub struct Codecs {
    logical: Arc<dyn LogicalExtensionCodec>,
    physical: Arc<dyn PhysicalExtensionCodec>,
    pub(super) opener: Arc<TableOpener>,
}

impl Codecs {
    /// Wraps latticeql's codecs around Ballista's own.
    pub fn new() -> Self {
        Self::around(
            Arc::new(BallistaLogicalExtensionCodec::default()),
            Arc::new(BallistaPhysicalExtensionCodec::default()),
        )
    }

    /// Wraps latticeql's codecs around an application's, which get all that is not latticeql's.
    pub fn around(
        logical: Arc<dyn LogicalExtensionCodec>,
        physical: Arc<dyn PhysicalExtensionCodec>,
    ) -> Self {
        Self { logical, physical, opener: Arc::default() }
    }

    /// The codec for `override_logical_codec`, or a client's `with_ballista_logical_extension_codec`.
    pub fn logical(&self) -> Arc<dyn LogicalExtensionCodec> {
        Arc::new(Codec(self.clone()))
    }

    /// The codec for `override_physical_codec`.
    pub fn physical(&self) -> Arc<dyn PhysicalExtensionCodec> {
        Arc::new(Codec(self.clone()))
    }
}

impl Default for Codecs {
    fn default() -> Self {
        Self::new()
    }
}

/// Encodes a message as JSON, compressed because the paths of thousands of files are nearly alike.
fn encode(message: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
    let json = serde_json::to_vec(message).map_err(|error| internal_datafusion_err!("{error}"))?;
    bytes.extend([MARK, RELEASE.as_bytes(), &zstd::encode_all(&json[..], 1)?].concat());
    Ok(())
}

/// Decodes a message of ours; `None` if it is another codec's.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    let Some(marked) = bytes.strip_prefix(MARK) else { return Ok(None) };
    let other_release = || {
        exec_datafusion_err!(
            "the plan is from another release of latticeql than this server's, {}. Use one release for the whole cluster",
            env!("CARGO_PKG_VERSION")
        )
    };
    let (packed, mut json) =
        (marked.strip_prefix(RELEASE.as_bytes()).ok_or_else(other_release)?, Vec::new());
    std::io::copy(
        &mut std::io::Read::take(zstd::Decoder::new(packed)?, MAX_MESSAGE_BYTES),
        &mut json,
    )?;
    serde_json::from_slice(&json).map_err(|_| other_release())
}

/// Finds one of our aggregates. Ballista looks a function up by its name, and asks the codec for those that
/// it lacks.
fn our_aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    let mut functions = crate::analysis::aggregates()
        .into_iter()
        .chain(crate::query::merge_functions())
        .chain(crate::query::arg_extremes())
        .chain([Stage::Whole, Stage::Partial, Stage::Merge].map(weighted_functions).concat())
        .chain(crate::query::observables::aggregates())
        .chain(crate::query::observables::carrying_aggregates())
        .chain(crate::query::rules::workarounds::PreciseAggregate::functions())
        .chain([false, true].map(crate::query::rules::workarounds::TotalOrderExtreme::function));
    functions.find(|function| function.name() == name).map(Arc::new)
}

/// Finds a scalar function. An executor knows neither DataFusion's functions on lists and structs, nor
/// those of our rules.
fn default_scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    SessionStateDefaults::default_scalar_functions()
        .into_iter()
        .chain(crate::query::rules::scalar_functions())
        .chain(crate::query::observables::scalar_functions())
        .chain(crate::query::observables::carrying_functions())
        .find(|function| function.name() == name)
}

#[derive(Debug)]
struct Codec(Codecs);

/// The methods for functions, which both kinds of codec have.
macro_rules! functions {
    ($inner:ident) => {
        fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
            let known = our_aggregate(name).filter(|_| bytes.is_empty());
            known.map_or_else(|| self.0.$inner.try_decode_udaf(name, bytes), Ok)
        }

        fn try_encode_udaf(&self, node: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
            self.0.$inner.try_encode_udaf(node, bytes)
        }

        fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
            let known = default_scalar(name).filter(|_| bytes.is_empty());
            known.map_or_else(|| self.0.$inner.try_decode_udf(name, bytes), Ok)
        }

        fn try_encode_udf(&self, node: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
            self.0.$inner.try_encode_udf(node, bytes)
        }

        fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
            self.0.$inner.try_decode_udwf(name, bytes)
        }

        fn try_encode_udwf(&self, node: &WindowUDF, bytes: &mut Vec<u8>) -> Result<()> {
            self.0.$inner.try_encode_udwf(node, bytes)
        }
    };
}

impl LogicalExtensionCodec for Codec {
    functions!(logical);

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        ctx: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match decode(bytes)? {
            Some(table) => Ok(Arc::new(DescribedTable::received(table, schema, self.0.clone()))),
            None => self.0.logical.try_decode_table_provider(bytes, name, schema, ctx),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        match table.downcast_ref::<DescribedTable>() {
            Some(described) => encode(&described.table, bytes),
            None if is_ours(table.as_ref()) => encode(&describe(table.as_ref(), &self.0)?, bytes),
            None => self.0.logical.try_encode_table_provider(name, table, bytes),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[LogicalPlan],
        ctx: &TaskContext,
    ) -> Result<Extension> {
        self.0.logical.try_decode(bytes, inputs, ctx)
    }

    fn try_encode(&self, node: &Extension, bytes: &mut Vec<u8>) -> Result<()> {
        self.0.logical.try_encode(node, bytes)
    }

    fn try_decode_file_format(
        &self,
        bytes: &[u8],
        ctx: &TaskContext,
    ) -> Result<Arc<dyn FileFormatFactory>> {
        self.0.logical.try_decode_file_format(bytes, ctx)
    }

    fn try_encode_file_format(
        &self,
        bytes: &mut Vec<u8>,
        node: Arc<dyn FileFormatFactory>,
    ) -> Result<()> {
        self.0.logical.try_encode_file_format(bytes, node)
    }
}

impl PhysicalExtensionCodec for Codec {
    functions!(physical);

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        ctx: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match decode::<scan::ScanMessage>(bytes)? {
            Some(message) => message.into_plan(ctx, &self.0),
            None => self.0.physical.try_decode(bytes, inputs, ctx, converter),
        }
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match scan::ScanMessage::of(plan.as_ref()) {
            Some(message) => encode(&message, bytes),
            None => self.0.physical.try_encode(plan, bytes, converter),
        }
    }
}
