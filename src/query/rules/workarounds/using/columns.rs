//! The columns that a `FROM` clause shows, among which each key of `USING` appears once.

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName,
    SelectItem, WildcardAdditionalOptions,
};

use crate::errors::suggestion;
use crate::query::rules::workarounds::templates::{binary, quoted, template};

#[derive(Clone)]
pub(super) struct Column {
    name: String,
    expr: Expr,
    is_key: bool,
}

#[derive(Clone, Default)]
pub(super) struct Columns(pub Vec<Column>);

/// The sides of a join whose columns it shows, and which of them always has the key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    KeyOfLeft,
    KeyOfRight,
    KeyOfEither,
    OnlyLeft,
    OnlyRight,
}

/// A join's condition, if it is a kind of join that DataFusion has.
pub(super) fn constraint_of(join: &mut JoinOperator) -> Option<(&mut JoinConstraint, Shown)> {
    use JoinOperator::*;
    Some(match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) => (on, Shown::KeyOfLeft),
        Right(on) | RightOuter(on) => (on, Shown::KeyOfRight),
        FullOuter(on) => (on, Shown::KeyOfEither),
        LeftSemi(on) | LeftAnti(on) => (on, Shown::OnlyLeft),
        RightSemi(on) | RightAnti(on) => (on, Shown::OnlyRight),
        _ => return None,
    })
}

impl Column {
    fn as_item(&self) -> SelectItem {
        match &self.expr {
            expr @ Expr::Function(_) => {
                SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(&self.name) }
            }
            column => SelectItem::UnnamedExpr(column.clone()),
        }
    }
}

impl Columns {
    pub fn of(schema: &DFSchema) -> Self {
        let columns = schema.columns().into_iter().map(|column| {
            let expr = match &column.relation {
                Some(table) => Expr::CompoundIdentifier(
                    table.to_vec().iter().chain([&column.name]).map(|part| quoted(part)).collect(),
                ),
                None => Expr::Identifier(quoted(&column.name)),
            };
            Column { name: column.name, expr, is_key: false }
        });
        Self(columns.collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|column| column.name == name)
    }

    /// What a name stands for, if it names a key and nothing else.
    pub fn key(&self, name: &str) -> Option<&Expr> {
        let column = &self.0[self.position(name, "").ok()?];
        column.is_key.then_some(&column.expr)
    }

    /// Leaves those names alone that exactly one column of a result has.
    pub fn shadow(&mut self, result: &[String]) {
        for column in &mut self.0 {
            column.is_key &= result.iter().filter(|name| **name == column.name).count() != 1;
        }
    }

    fn position(&self, name: &str, side: &str) -> Result<usize> {
        let mut found = (0..self.0.len()).filter(|at| self.0[*at].name == name);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (Some(_), Some(_)) => {
                plan_err!("the {side} side of the join has several columns '{name}'. Write ON")
            }
            (None, _) => plan_err!(
                "the {side} side of the join has no column '{name}'.{}",
                suggestion(name, self.0.iter().map(|column| column.name.as_str()))
            ),
        }
    }

    /// Writes a join's keys out as its condition, and gives the columns of its result. A key keeps its place
    /// among the left side's columns.
    pub fn joined(
        mut self,
        mut right: Self,
        join: &mut JoinOperator,
        normalizer: &IdentNormalizer,
    ) -> Result<Self> {
        let Some((constraint, shown)) = constraint_of(join) else {
            return Ok(Self([self.0, right.0].concat()));
        };
        let keys = match &*constraint {
            JoinConstraint::Using(names) => {
                names.iter().map(|name| simple_name(name, normalizer)).collect::<Result<_>>()?
            }
            JoinConstraint::Natural => {
                let names = self.0.iter().map(|column| column.name.clone());
                names.filter(|name| right.has(name)).collect()
            }
            _ => Vec::new(),
        };
        let mut equations = Vec::new();
        for name in &keys {
            let (at, other) = (self.position(name, "left")?, right.position(name, "right")?);
            let (key, other) = (&mut self.0[at], &right.0[other].expr);
            equations.push(binary(key.expr.clone(), BinaryOperator::Eq, other.clone()));
            key.is_key = true;
            match shown {
                Shown::KeyOfRight => key.expr = other.clone(),
                Shown::KeyOfEither => {
                    key.expr = template("coalesce($1, $2)", &[key.expr.clone(), other.clone()])?
                }
                _ => {}
            }
        }
        let condition = equations.into_iter().reduce(|a, b| binary(a, BinaryOperator::And, b));
        if let Some(condition) = condition {
            *constraint = JoinConstraint::On(condition);
        }
        match shown {
            Shown::OnlyLeft => return Ok(self),
            Shown::OnlyRight => return Ok(right),
            _ => right.0.retain(|column| !keys.contains(&column.name)),
        }
        Ok(Self([self.0, right.0].concat()))
    }

    /// A select list in which `*` is written out, and each key keeps its name.
    pub fn spelt_out(
        &self,
        items: Vec<SelectItem>,
        normalizer: &IdentNormalizer,
    ) -> Result<Vec<SelectItem>> {
        if !self.0.iter().any(|column| column.is_key) {
            return Ok(items);
        }
        let mut spelt = Vec::new();
        for item in items {
            match &item {
                SelectItem::Wildcard(options) if options.opt_rename.is_none() => {
                    spelt.extend(self.all_items(options, normalizer)?)
                }
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                    let at = self.position(&normalizer.normalize(name.clone()), "").ok();
                    let key = at.map(|at| &self.0[at]).filter(|column| column.is_key);
                    spelt.push(key.map_or(item, Column::as_item))
                }
                _ => spelt.push(item),
            }
        }
        Ok(spelt)
    }

    fn all_items(
        &self,
        options: &WildcardAdditionalOptions,
        normalizer: &IdentNormalizer,
    ) -> Result<Vec<SelectItem>> {
        let mut columns = self.0.clone();
        for path in left_out(options) {
            let path = Vec::from_iter(path.into_iter().map(|part| normalizer.normalize(part)));
            let count = columns.len();
            columns.retain(|column| !column.is_called(&path));
            if columns.len() == count {
                return plan_err!("there is no column '{}' to leave out", path.join("."));
            }
        }
        let replacements = options.opt_replace.iter().flat_map(|replace| &replace.items);
        let item = |column: &Column| {
            let mut replacements = replacements.clone();
            match replacements
                .find(|new| normalizer.normalize(new.column_name.clone()) == column.name)
            {
                Some(new) => SelectItem::ExprWithAlias {
                    expr: new.expr.clone(),
                    alias: quoted(&column.name),
                },
                None => column.as_item(),
            }
        };
        Ok(columns.iter().map(item).collect())
    }
}

impl Column {
    /// Whether a name, with or without that of a table, means this column.
    fn is_called(&self, path: &[String]) -> bool {
        match (&self.expr, path) {
            (_, [name]) => *name == self.name,
            (Expr::CompoundIdentifier(parts), _) => {
                Vec::from_iter(parts.iter().map(|part| part.value.clone())).ends_with(path)
            }
            _ => false,
        }
    }
}

/// The names in `* EXCLUDE (..)` and `* EXCEPT (..)`.
fn left_out(options: &WildcardAdditionalOptions) -> Vec<Vec<Ident>> {
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let parts =
        |name: &ObjectName| name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
    let excepted = options
        .opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
    excluded.iter().map(parts).chain(excepted.map(|name| vec![name.clone()])).collect()
}

fn simple_name(name: &ObjectName, normalizer: &IdentNormalizer) -> Result<String> {
    match &name.0[..] {
        [part] if let Some(name) = part.as_ident() => Ok(normalizer.normalize(name.clone())),
        _ => plan_err!("USING takes a column's name without its table, and got {name}"),
    }
}
