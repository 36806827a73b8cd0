//! Fuzz targets for a mapper's output, key options and settings files. Each returns whether it accepts its input.

use super::aggregate::Aggregate;
use super::key_fields::KeyFields;
use super::order;
use super::settings::HadoopSettings;

/// Takes `OPTIONS|SEPARATOR|KEY`.
pub fn key_order(text: &str) -> bool {
    let [options, separator, key] = text.splitn(3, '|').collect::<Vec<_>>()[..] else { return false };
    let separator = if separator.is_empty() { "\t" } else { separator };
    let fields = KeyFields::parse("options", options, separator.into(), &mut Vec::new());
    fields.map(|fields| order::encode(&fields, key.as_bytes(), &mut Vec::new())).is_ok()
}

/// Takes `KEY|VALUE|VALUE...`.
pub fn aggregate(line: &[u8]) -> bool {
    let mut fields = line.split(|&byte| byte == b'|');
    let Ok(mut aggregate) = Aggregate::new(fields.next().unwrap_or_default()) else { return false };
    fields.all(|value| aggregate.add(value).is_ok())
        && aggregate.combine(|_, _| Ok(())).and(aggregate.report(|_, _| Ok(()))).is_ok()
}

pub fn settings(xml: &str) -> bool {
    let mut settings = HadoopSettings::default();
    settings.load(xml).is_ok() && settings.expanded().count() > 0
}
