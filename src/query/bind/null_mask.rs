//! Drops a Zarr export's mask, which leaves out cells without a value, if every cell has one.
//!
//! Finding that out takes a pass over the selection, so it is for steps that would read all of it anyway.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ident};
use futures::future::try_join_all;
use tokio::sync::OnceCell;

use super::Slice;
use crate::formats::Origin;
use crate::formats::correlator::Kind;
use crate::grid::{Pacer, ReadRequest, Tiling, spawned};
use crate::query::scan::meter::StatementMeter;
use crate::query::settings::{budget, cache_handle};

const TILE_CELLS: usize = 1 << 15;

#[derive(Default)]
struct IsFull(OnceCell<bool>);

impl Slice {
    /// The value column, if the mask requires that it is not NULL.
    pub(super) fn column_with_holes(&self) -> Option<usize> {
        let name = Kind::of_schema(self.grid.schema())?.value_column();
        let is_required = self.mask.contains(&Expr::IsNotNull(Box::new(ident(name))));
        self.grid.schema().index_of(name).ok().filter(|_| is_required)
    }

    pub(super) async fn without_needless_null_mask(mut self, state: &SessionState) -> Result<Self> {
        let Some(column) = self.column_with_holes() else { return Ok(self) };
        let [variable] = self.grid.variables([column])[..] else { return Ok(self) };
        let known: Arc<IsFull> = match (Origin::of(&self.grid), cache_handle(state)?) {
            (Some(Origin::Zarr(stores)), Some(keeper)) => {
                let locations =
                    Vec::from_iter(stores.locations.iter().map(|location| location.identity()));
                let name = format!("{locations:?} {variable} {:?}", self.selection);
                let opened =
                    Vec::from_iter(stores.identities().into_iter().map(|identity| identity.1))
                        .concat();
                keeper.get(&name, &opened, stores.stamp(variable)).await?
            }
            (Some(Origin::Loaded(_)), Some(_)) => Arc::default(),
            _ => return Ok(self),
        };
        if *known.0.get_or_try_init(|| self.has_no_nulls(variable, state)).await? {
            let is_not_null = ident(self.grid.schema().field(column).name()).is_not_null();
            self.mask.retain(|filter| *filter != is_not_null);
        }
        Ok(self)
    }

    async fn has_no_nulls(&self, variable: usize, state: &SessionState) -> Result<bool> {
        let (selection, meter) =
            (self.selection.clone(), Arc::new(StatementMeter::new(state, None)));
        let tiling =
            Arc::new(Tiling::new(selection.clone(), &self.grid.layout(&[variable]), TILE_CELLS));
        let reader = self.grid.reader(ReadRequest {
            selection,
            variables: vec![variable],
            threads: 1,
            meter,
        })?;
        let check_tiles = |numbers: std::ops::Range<usize>| {
            let (reader, tiling, mut pacer) = (reader.clone(), tiling.clone(), Pacer::new());
            spawned(async move {
                for tile in numbers.map(|number| tiling.tile(number)) {
                    if reader.peek(&tile).await?[0].null_count() > 0 {
                        return Ok(false);
                    }
                    pacer.pace().await;
                }
                Ok(true)
            })
        };
        let are_full =
            try_join_all(tiling.split(budget(state).cores).into_iter().map(check_tiles)).await?;
        reader.confirm(tiling.selection()).await?;
        Ok(!are_full.contains(&false))
    }
}
