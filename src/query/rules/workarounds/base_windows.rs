//! Works around: in `OVER (w ROWS 2 PRECEDING)` the name is ignored, and with it `w`'s partition and order.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, NamedWindowDefinition, NamedWindowExpr, Query, Select, VisitorMut, WindowSpec,
    WindowType,
};

/// Writes out each window that names a base. Holds the `WINDOW` clauses of the queries that are being
/// visited.
#[derive(Default)]
pub(super) struct BaseWindows(Vec<Vec<NamedWindowDefinition>>);

impl VisitorMut for BaseWindows {
    type Break = String;

    /// A query's `ORDER BY` may use the windows of its `SELECT`.
    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<String> {
        self.0.push(
            query.body.as_select().map(|select| select.named_window.clone()).unwrap_or_default(),
        );
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<String> {
        self.0.pop();
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<String> {
        let written = select.named_window.clone();
        for (at, NamedWindowDefinition(_, definition)) in select.named_window.iter_mut().enumerate()
        {
            if let NamedWindowExpr::WindowSpec(window) = definition {
                inherit(window, &written[..at])?;
            }
        }
        self.0.push(written);
        Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<String> {
        self.0.pop();
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        match expr {
            Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => {
                inherit(window, self.0.last().map_or(&[], Vec::as_slice))
            }
            _ => Continue(()),
        }
    }
}

/// Adds the clauses of a window's base, and of that one's, which is defined before it.
fn inherit(window: &mut WindowSpec, mut known: &[NamedWindowDefinition]) -> ControlFlow<String> {
    let normalized = |name| IdentNormalizer::default().normalize(name);
    while let Some(name) = window.window_name.take().map(normalized) {
        let Some(at) = known.iter().position(|definition| normalized(definition.0.clone()) == name)
        else {
            return Break(format!("the window {name} is not defined before it is used"));
        };
        let base = match &known[at].1 {
            NamedWindowExpr::WindowSpec(base) => base.clone(),
            NamedWindowExpr::NamedWindow(_) => {
                return Break(format!("write the window {name} out in brackets"));
            }
        };
        let has_both = (!window.partition_by.is_empty() && !base.partition_by.is_empty())
            || (!window.order_by.is_empty() && !base.order_by.is_empty())
            || (window.window_frame.is_some() && base.window_frame.is_some());
        if has_both {
            return Break(format!("a window cannot replace a clause of its base {name}"));
        }
        window.partition_by.extend(base.partition_by);
        window.order_by.extend(base.order_by);
        window.window_frame = window.window_frame.take().or(base.window_frame);
        (window.window_name, known) = (base.window_name, &known[..at]);
    }
    Continue(())
}
