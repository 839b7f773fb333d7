//! Drops a Zarr export's mask, which leaves out cells without a value, if every cell has one.
//!
//! Finding that out takes a pass over the selection, so it is for steps that would read all of it anyway.

use std::future::ready;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ident};
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::Slice;
use crate::formats::Origin;
use crate::formats::correlator::Kind;
use crate::grid::Tiling;
use crate::grid::exec::{Access, Driver, Tiles};
use crate::query::scan::meter::read_request;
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
        let (layout, cores) = (self.grid.layout(&[variable]), budget(state).cores);
        let tiling = Arc::new(Tiling::new(self.selection.clone(), &layout, TILE_CELLS));
        let request = read_request(state, self.selection.clone(), vec![variable]);
        let driver = Driver::new(&self.grid, request, &tiling, cores, Access::Peek)?;
        let is_full = |tiles: Tiles| tiles.try_all(|tile| ready(tile.values[0].null_count() == 0));
        let are_full = driver.share_out(&tiling, cores, is_full).await?;
        Ok(!are_full.contains(&false))
    }
}
