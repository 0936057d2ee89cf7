//! The shape of each kind of file, as data.
//!
//! One description serves twice: `check` holds documents to it, and `editor` writes it out as a JSON Schema, so the two
//! cannot disagree. What a shape cannot say, such as whether a name exists, is left to lowering.

pub(crate) mod cases;
mod check;
mod editor;
pub(crate) mod files;
pub(crate) mod lexical;
pub(crate) mod steps;

pub(crate) use check::Checker;
pub use editor::{FileKind, json_schema};
use lexical::Lexical;

use crate::Catalogue;
use crate::plan::FactRule;
use crate::yaml::Kind;

pub(crate) enum Shape {
    Text(Lexical),
    /// A string, or a number or boolean that is read as typed.
    Typed(Lexical),
    Bool,
    Integer(u64, u64),
    /// Dollars, above zero unless the flag allows it.
    Dollars {
        zero: bool,
    },
    Word(&'static [&'static str]),
    List(&'static Shape),
    /// A mapping whose keys the author chooses.
    Map(Lexical, &'static Shape),
    /// A list or a mapping with something in it.
    NonEmpty(&'static Shape),
    /// A mapping with known keys, and what to call it.
    Record(&'static str, &'static [&'static [Field<'static>]]),
    /// Records that one key tells apart.
    Tagged(&'static Tagged),
    /// Shapes that the YAML type tells apart.
    Either(&'static [&'static Shape]),
    /// The second shape if the mapping has this key, else the first.
    Unless(&'static Shape, &'static str, &'static Shape),
    /// A record of these fields and the catalogue's filters.
    Filters(&'static [&'static [Field<'static>]]),
    Json,
}

pub(crate) struct Tagged {
    /// The name of its definition in the editor schema.
    pub(crate) name: &'static str,
    pub(crate) key: &'static str,
    pub(crate) about: &'static str,
    pub(crate) default: Option<&'static str>,
    pub(crate) variants: &'static [Variant],
}

/// The tag's value, what to call the record, and its other fields.
pub(crate) struct Variant(
    pub(crate) &'static str,
    pub(crate) &'static str,
    pub(crate) &'static [&'static [Field<'static>]],
);

#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(crate) key: &'a str,
    pub(crate) shape: &'static Shape,
    pub(crate) required: bool,
    pub(crate) about: &'a str,
}

const fn required(key: &'static str, shape: &'static Shape, about: &'static str) -> Field<'static> {
    Field { key, shape, required: true, about }
}

const fn optional(key: &'static str, shape: &'static Shape, about: &'static str) -> Field<'static> {
    Field { key, shape, required: false, about }
}

static TEXT: Shape = Shape::Text(Lexical::NonEmpty);
static ANY_TEXT: Shape = Shape::Text(Lexical::Any);
static IDENTIFIER: Shape = Shape::Text(Lexical::Identifier);
static DOTTED: Shape = Shape::Text(Lexical::Dotted);
static SLUG: Shape = Shape::Text(Lexical::Slug);
static DURATION: Shape = Shape::Text(Lexical::Duration);
static LONG_DURATION: Shape = Shape::Text(Lexical::LongDuration);
static ID: Shape = Shape::Typed(Lexical::NonEmpty);
static IDS: Shape = Shape::List(&ID);
static SOME_IDS: Shape = Shape::NonEmpty(&IDS);
static SCALAR: Shape = Shape::Typed(Lexical::Any);
static EXPRESSION: Shape = Shape::Typed(Lexical::NonEmpty);
static BOOL: Shape = Shape::Bool;
static COUNT: Shape = Shape::Integer(1, 1_000_000);
static COUNT_OR_ZERO: Shape = Shape::Integer(0, 1_000_000);
static BUDGET: Shape = Shape::Dollars { zero: false };
static JSON_MAP: Shape = Shape::Map(Lexical::Any, &Shape::Json);

impl Shape {
    fn admits(&self, kind: Kind) -> bool {
        match self {
            Self::Text(_) | Self::Word(_) => kind == Kind::Text,
            Self::Typed(_) => matches!(kind, Kind::Text | Kind::Number | Kind::Bool),
            Self::Bool => kind == Kind::Bool,
            Self::Integer(..) | Self::Dollars { .. } => kind == Kind::Number,
            Self::List(_) => kind == Kind::List,
            Self::Map(..) | Self::Record(..) | Self::Tagged(_) | Self::Unless(..) | Self::Filters(_) => {
                kind == Kind::Map
            }
            Self::NonEmpty(shape) => shape.admits(kind),
            Self::Either(shapes) => shapes.iter().any(|shape| shape.admits(kind)),
            Self::Json => true,
        }
    }
}

fn fact_filters(catalogue: &Catalogue) -> Vec<Field<'_>> {
    let fields = catalogue.filters.iter().map(|(key, filter)| {
        let shape = match (filter.list, filter.rule) {
            (false, _) => &ID,
            (true, FactRule::All) => &SOME_IDS,
            (true, _) => &IDS,
        };
        Field { key, shape, required: false, about: &filter.description }
    });
    fields.collect()
}
