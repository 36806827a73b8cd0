//! Whatever a mapper may print, under any options, and any file of settings.

use chunkmill_fuzz::Fuzz;

use super::aggregate::Aggregate;
use super::key_fields::KeyFields;
use super::order;
use super::settings::Settings;

#[test]
fn any_key_can_be_ordered_by_any_fields() {
    Fuzz::cases(2000).text(&["-k2.2,3.1n -k1,1r|.|ab.-0012.50.é", "-nr|::|-.5e3::"], |text| {
        let [options, separator, key] = text.splitn(3, '|').collect::<Vec<_>>()[..] else { return false };
        let separator = if separator.is_empty() { "\t" } else { separator };
        let fields = KeyFields::parse("options", options, separator.into(), &mut Vec::new());
        fields.map(|fields| order::encode(&fields, key.as_bytes(), &mut Vec::new())).is_ok()
    });
}

#[test]
fn any_line_is_aggregated_or_refused() {
    let samples =
        ["LongValueSum:a|-12|7", "DoubleValueSum:a|1.5e-7|NaN", "ValueHistogram:a|x\t3|y", "StringValueMin:|a"];
    Fuzz::cases(2000).bytes(&samples, |line| {
        let mut fields = line.split(|&byte| byte == b'|');
        let Ok(mut aggregate) = Aggregate::new(fields.next().unwrap()) else { return false };
        fields.all(|value| aggregate.add(value).is_ok())
            && aggregate.combine(|_, _| Ok(())).and(aggregate.report(|_, _| Ok(()))).is_ok()
    });
}

#[test]
fn any_file_of_settings_is_read_or_refused() {
    let sample =
        "<c><property><name>a</name><value>${b}&amp;${b}</value></property><property name='b' value='${a}'/></c>";
    Fuzz::cases(500).text(&[sample], |xml| {
        let mut settings = Settings::default();
        settings.load(xml).is_ok() && settings.expanded().count() > 0
    });
}
