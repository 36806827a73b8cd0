//! Rewrites a file's rows with the job's order of columns, its separator and the standard quoting.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::fields::{Dialect, push_quoted};
use crate::input::piece::Refusal;
use crate::protocol::CsvTable;

pub struct Alignment {
    stored: Dialect,
    separator: u8,
    /// For each of the job's columns, its place in the file. Empty if the order is the same.
    order: Vec<usize>,
}

impl Alignment {
    /// `None` if the rows can stay as they are. `headers` are the file's own and the job's.
    pub fn new(stored: Dialect, separator: u8, headers: Option<(&[u8], &CsvTable)>) -> Result<Option<Self>, Refusal> {
        let mut order = headers.map_or(Ok(Vec::new()), |(own, table)| match_columns(&stored.names(own), table))?;
        if order.is_sorted() {
            order.clear();
        }
        Ok((stored != Dialect::standard(separator) || !order.is_empty()).then_some(Self { stored, separator, order }))
    }

    /// A short row gains empty fields. The fields that a long one has too many stay at its end.
    pub fn rewrite(&self, row: &[u8], out: &mut Vec<u8>) {
        let (fields, mut buffer) = (Vec::from_iter(self.stored.fields(row)), Vec::new());
        for (column, place) in self.order.iter().copied().chain(self.order.len()..fields.len()).enumerate() {
            let field = fields.get(place).copied().unwrap_or_default();
            out.extend((column > 0).then_some(self.separator));
            match field.first() {
                Some(b'"') if self.stored.backslash => push_quoted(self.stored.unquote(field, &mut buffer), out),
                Some(&first) if first != b'"' && field.contains(&self.separator) => push_quoted(field, out),
                _ => out.extend_from_slice(field),
            }
        }
    }
}

/// Columns of one name keep their order among themselves. Letter case counts only where it tells two columns apart.
fn match_columns(own: &[Vec<u8>], table: &CsvTable) -> Result<Vec<usize>, Refusal> {
    let wanted = Dialect::standard(table.separator).names(&table.header);
    let (own, wanted) = (without_unnamed_end(own), without_unnamed_end(&wanted));
    let (mut order, mut spare) = (vec![None; wanted.len()], BTreeSet::from_iter(0..own.len()));
    for spell in [<[u8]>::to_vec, <[u8]>::to_ascii_lowercase] {
        let mut places = HashMap::<Vec<u8>, VecDeque<usize>>::new();
        spare.iter().for_each(|&place| places.entry(spell(&own[place])).or_default().push_back(place));
        for (name, place) in wanted.iter().zip(&mut order).filter(|(_, place)| place.is_none()) {
            *place =
                places.get_mut(&spell(name)).and_then(VecDeque::pop_front).inspect(|place| _ = spare.remove(place));
        }
    }
    let lacking = Vec::from_iter(wanted.iter().zip(&order).filter(|(_, place)| place.is_none()).map(|(name, _)| name));
    let spare = Vec::from_iter(spare.into_iter().map(|place| &own[place]));
    let differences = [("lacks", lacking), ("adds", spare)].into_iter().filter(|(_, names)| !names.is_empty());
    let differences = Vec::from_iter(differences.map(|(verb, names)| format!("{verb} {}", listed(&names))));
    if differences.is_empty() {
        return Ok(order.into_iter().flatten().collect());
    }
    Err(Refusal(format!(
        "its columns are not those of {}: it {}; to read each file by its own header, pass --csv-separate-tables",
        table.file,
        differences.join(" and ")
    )))
}

/// Some programs end every line with a separator.
fn without_unnamed_end(names: &[Vec<u8>]) -> &[Vec<u8>] {
    &names[..names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)]
}

fn listed(names: &[&Vec<u8>]) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(names.iter().take(SHOWN).map(|name| super::shown(name))).join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
