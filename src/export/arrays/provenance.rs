//! Finds the stored columns whose values a result's column shows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, JoinType, LogicalPlan, TableScan};

use crate::formats::Origin;
use crate::formats::dataset::StoredForm;
use crate::grid::Grid;
use crate::query::{GridTable, SpatialTable};

#[derive(Clone)]
pub(super) struct StoredColumn {
    pub grid: Arc<Grid>,
    pub column: usize,
}

impl StoredColumn {
    pub fn field(&self) -> &Field {
        self.grid.schema().field(self.column)
    }
}

/// Where a column comes from that is not computed.
#[derive(Default)]
pub(super) struct Provenance {
    /// A union has several sources, and a table that is not stored has none.
    pub sources: Vec<StoredColumn>,
    /// Whether all its values are its sources', bit for bit: none is cast, interpolated or from elsewhere.
    is_exact: bool,
    /// Whether it may be NULL where no stored value is missing.
    pub may_gain_nulls: bool,
}

impl Provenance {
    /// Follows a column down to its tables. Any step that is not known to pass values on ends the search. Metadata
    /// would not do: `-x` keeps that of `x`.
    pub fn of(plan: &LogicalPlan, column: usize) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) => Self::in_table(scan, plan.schema().field(column)),
            LogicalPlan::Projection(projection) => {
                Self::of_expr(&projection.expr[column], &projection.input)
            }
            LogicalPlan::Aggregate(aggregate) => match &aggregate.group_expr[..] {
                [Expr::GroupingSet(_)] => None,
                keys => Self::of_expr(keys.get(column)?, &aggregate.input),
            },
            LogicalPlan::Union(union) => {
                let branches = union.inputs.iter().map(|branch| Self::of(branch, column));
                branches.reduce(|first, other| Some(first?.joined_by(other?)))?
            }
            LogicalPlan::Join(join) => {
                let passed = Expr::from(plan.schema().qualified_field(column));
                let mut sides = [&join.left, &join.right].into_iter();
                let mut found = sides.find_map(|side| Self::of_expr(&passed, side))?;
                found.may_gain_nulls |= join.join_type != JoinType::Inner;
                Some(found)
            }
            LogicalPlan::Window(_)
            | LogicalPlan::Distinct(Distinct::All(_))
            | LogicalPlan::Filter(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::SubqueryAlias(_) => {
                let input = plan.inputs().pop()?;
                Self::of(input, Some(column).filter(|at| *at < input.schema().fields().len())?)
            }
            _ => None,
        }
    }

    fn of_expr(expr: &Expr, input: &LogicalPlan) -> Option<Self> {
        match expr {
            Expr::Alias(alias) => Self::of_expr(&alias.expr, input),
            Expr::Column(column) => Self::of(input, input.schema().maybe_index_of_column(column)?),
            Expr::Cast(cast) => {
                match (cast.expr.get_type(input.schema()).ok()?, cast.field.data_type()) {
                    (DataType::Float32, DataType::Float64)
                    | (DataType::Timestamp(..), DataType::Timestamp(..)) => {
                        Some(Self { is_exact: false, ..Self::of_expr(&cast.expr, input)? })
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn in_table(scan: &TableScan, field: &Field) -> Option<Self> {
        let table = source_as_provider(&scan.source).ok()?;
        if let Some(grid) = table.downcast_ref().map(GridTable::grid) {
            let column = grid.schema().index_of(field.name()).ok()?;
            let may_gain_nulls = matches!(Origin::of(&grid), Some(Origin::Combined(_)));
            return Some(Self {
                sources: vec![StoredColumn { grid, column }],
                is_exact: true,
                may_gain_nulls,
            });
        }
        // `regrid` takes the coordinates that it replaces from its second table, and all else from its first.
        let inputs =
            Vec::from_iter(table.downcast_ref().into_iter().flat_map(SpatialTable::inputs));
        let passed_on = inputs.into_iter().rev().find_map(|input| {
            let mut fields = input.schema().fields().iter();
            Self::of(
                input,
                fields.position(|own| {
                    own.name() == field.name() && own.metadata() == field.metadata()
                })?,
            )
        });
        Some(Self { sources: passed_on.unwrap_or_default().sources, ..Self::default() })
    }

    fn joined_by(mut self, other: Self) -> Self {
        self.sources.extend(other.sources);
        self.is_exact &= other.is_exact;
        self.may_gain_nulls |= other.may_gain_nulls;
        self
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// The form in which all the values were stored.
    pub fn form(&self) -> Option<StoredForm> {
        let form =
            |source: &StoredColumn| StoredForm::of_column(&source.grid, source.field().name());
        StoredForm::shared(self.sources.iter().map(form)).filter(|_| self.is_exact)
    }
}
