//! Tables. In a narrow window, one with many columns shows each row as a block in which the cells carry their headings.

use maud::{Markup, Render, html};

const MOST_COLUMNS_SIDE_BY_SIDE: usize = 3;

/// A column's heading, and how its cells are laid out.
#[derive(Clone, Copy)]
pub enum Column {
    /// It says what the row is about, and may wrap.
    Name(&'static str),
    /// Its cells speak for themselves.
    Badge(&'static str),
    Word(&'static str),
    Number(&'static str),
    /// Holds a meter.
    Gauge(&'static str),
    /// Long text, which wraps.
    Text(&'static str),
}

impl Column {
    fn class_and_heading(self) -> (&'static str, &'static str) {
        match self {
            Self::Name(heading) => ("name", heading),
            Self::Badge(heading) => ("state", heading),
            Self::Word(heading) => ("word", heading),
            Self::Number(heading) => ("n", heading),
            Self::Gauge(heading) => ("gauge", heading),
            Self::Text(heading) => ("text", heading),
        }
    }
}

pub struct Row<const N: usize> {
    key: String,
    cells: [Markup; N],
    note: Option<Markup>,
}

/// `key` lets the script find the row again after a refresh, wherever it has moved.
pub fn row<const N: usize>(key: impl ToString, cells: [&dyn Render; N]) -> Row<N> {
    Row { key: key.to_string(), cells: cells.map(Render::render), note: None }
}

impl<const N: usize> Row<N> {
    /// Adds a line across all columns, unless it is empty.
    pub fn with_note(self, note: Markup) -> Self {
        Self { note: Some(note).filter(|note| !note.0.is_empty()), ..self }
    }
}

pub fn table<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = Row<N>>) -> Markup {
    let columns = columns.map(Column::class_and_heading);
    html! {
        table.stacks[N > MOST_COLUMNS_SIDE_BY_SIDE] {
            thead { tr { @for (class, heading) in columns { th class=(class) { (heading) } } } }
            tbody {
                @for Row { key, cells, note } in rows {
                    tr data-key=(key) {
                        @for ((class, heading), cell) in columns.into_iter().zip(cells) {
                            td class=(class) data-label=(heading) { (cell) }
                        }
                    }
                    @if let Some(note) = note { tr.more data-key={ "/" (key) } { td.text colspan=(N) { (note) } } }
                }
            }
        }
    }
}
