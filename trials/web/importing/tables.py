import django_tables2 as tables


class LabelTable(tables.Table):
    name = tables.Column(verbose_name="Task")
    category = tables.Column()
    difficulty = tables.Column()
    suite = tables.Column(attrs={"cell": {"class": "minor"}})
    tags = tables.Column(orderable=False, empty_values=([],), attrs={"cell": {"class": "minor"}})

    def render_tags(self, value: list[str]) -> str:
        return ", ".join(value)
