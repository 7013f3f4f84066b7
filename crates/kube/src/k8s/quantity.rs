//! Kubernetes' quantities, such as `100m` and `64Mi`.

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// In thousandths, which is as fine as the scheduler counts.
pub fn thousandths(text: &str) -> Option<i128> {
    let suffixed = SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
    let (number, factor) = suffixed.unwrap_or((text, 1.0));
    let value = number.parse::<f64>().ok()? * factor;
    (0.0..1e30).contains(&value).then(|| (value * 1000.0).round() as i128)
}

#[cfg(test)]
mod tests {
    use super::thousandths;

    #[test]
    fn quantities_in_every_notation() {
        for (text, expected) in
            [("10m", 10), ("0.5", 500), ("2", 2000), ("1Ki", 1_024_000), ("1k", 1_000_000), ("1e3", 1_000_000)]
        {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
        assert!(["", "Mi", "1MB", "-1", "NaN", "inf"].iter().all(|bad| thousandths(bad).is_none()));
    }
}
