- rule:
    name: E001
    message: A line may have at most 120 columns.
    flags: re.MULTILINE
    patterns:
      - ^.{121,}$
