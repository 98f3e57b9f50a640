//! Numbers of bytes, as people write them.

/// Reads `4096`, `64KiB`, `8Mi` or `2GB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        "ki" | "kib" => Some(1 << 10),
        "mi" | "mib" => Some(1 << 20),
        "gi" | "gib" => Some(1 << 30),
        "ti" | "tib" => Some(1 << 40),
        _ => None,
    };
    let size = number.parse::<u64>().ok().zip(unit).and_then(|(number, unit)| number.checked_mul(unit));
    size.ok_or_else(|| "write a size such as 64KiB, 8MiB or 2GiB".into())
}

/// Writes a size exactly, so that [`parse_size`] reads it back.
pub fn exact_size(bytes: u64) -> String {
    let units =
        [("TiB", 1 << 40), ("GiB", 1 << 30), ("GB", 1_000_000_000), ("MiB", 1 << 20), ("MB", 1_000_000), ("KiB", 1024)];
    let (name, unit) = units.into_iter().find(|&(_, unit)| bytes.is_multiple_of(unit)).unwrap_or(("B", 1));
    format!("{}{name}", bytes / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_written() {
        for (text, bytes) in [("7B", 7), ("64KiB", 64 << 10), ("5GB", 5_000_000_000), ("2TiB", 2 << 40)] {
            assert_eq!((parse_size(text), exact_size(bytes)), (Ok(bytes), text.into()));
        }
        for wrong in ["", "GiB", "1.5GiB", "-1", "1G", "99999999999999GiB"] {
            assert!(parse_size(wrong).is_err(), "{wrong}");
        }
    }
}
