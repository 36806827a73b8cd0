//! Rewrites a file's rows with the job's order of columns, its separator and the standard quoting.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use crate::error::FormatError;
use crate::formats::options::CsvTable;
use crate::record::csv_fields::{Dialect, push_quoted, shown};

pub struct Alignment {
    stored: Dialect,
    separator: u8,
    /// For each of the job's columns, its place in the file. Empty if the order is the same.
    order: Vec<usize>,
    /// Where the fields of the current row lie, and the text of one. They are kept so that a row allocates nothing.
    fields: Vec<Range<usize>>,
    unquoted: Vec<u8>,
}

impl Alignment {
    /// `None` if the rows can stay as they are. `headers` are the file's own and the job's.
    pub fn new(
        stored: Dialect,
        separator: u8,
        headers: Option<(&[u8], &CsvTable)>,
    ) -> Result<Option<Self>, FormatError> {
        let mut order = headers.map_or(Ok(Vec::new()), |(own, table)| match_columns(&stored.names(own), table))?;
        if order.is_sorted() {
            order.clear();
        }
        let differs = stored != Dialect::standard(separator) || !order.is_empty();
        Ok(differs.then_some(Self { stored, separator, order, fields: Vec::new(), unquoted: Vec::new() }))
    }

    /// A row with too few fields gains empty ones. Extra fields stay at the end of their row.
    pub fn rewrite(&mut self, row: &[u8], out: &mut Vec<u8>) {
        let (fields, mut start) = (&mut self.fields, 0);
        fields.clear();
        for field in self.stored.fields(row) {
            fields.push(start..start + field.len());
            start += field.len() + 1;
        }
        for (column, place) in self.order.iter().copied().chain(self.order.len()..fields.len()).enumerate() {
            let field = &row[fields.get(place).cloned().unwrap_or_default()];
            out.extend((column > 0).then_some(self.separator));
            match field.first() {
                Some(b'"') if self.stored.backslash => push_quoted(self.stored.unquote(field, &mut self.unquoted), out),
                Some(&first) if first != b'"' && field.contains(&self.separator) => push_quoted(field, out),
                _ => out.extend_from_slice(field),
            }
        }
    }
}

/// Columns of one name keep their order among themselves. Letter case counts only where it tells two columns apart.
fn match_columns(own: &[Vec<u8>], table: &CsvTable) -> Result<Vec<usize>, FormatError> {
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
    Err(FormatError(format!(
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
    let first = Vec::from_iter(names.iter().take(SHOWN).map(|name| shown(name))).join(", ");
    if names.len() > SHOWN { format!("{first} and {} more", names.len() - SHOWN) } else { first }
}
