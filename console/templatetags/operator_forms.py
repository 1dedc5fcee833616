"""The template tags that show an `OperatorForm`.

    {% form "LimitsForm" dependency class="editor" label="Limits" %}
      {% fields %}
      <button>Set limits</button>
    {% endform %}

Inside the block, `form` is the form. `{% fields form.rate %}` shows only the fields that it names.
"""

from typing import Any

from django import template
from django.forms import BoundField
from django.template.base import FilterExpression, Parser, Token, token_kwargs
from django.template.context import Context

from console.pages.forms import form_to_show, new_key

register = template.Library()


class _FormNode(template.Node):
    def __init__(
        self,
        arguments: list[FilterExpression],
        options: dict[str, FilterExpression],
        nodelist: template.NodeList,
    ) -> None:
        self._arguments, self._options, self.nodelist = arguments, options, nodelist

    def render(self, context: Context) -> str:
        name, *subject = (one.resolve(context) for one in self._arguments)
        options = {key: one.resolve(context) for key, one in self._options.items()}
        assert context.template is not None
        frame = context.template.engine.get_template("parts/form.html")
        with context.push(form=form_to_show(context["request"], name, *subject)):
            inside = self.nodelist.render(context)
            with context.push(form_name=name, form_key=new_key(), options=options, inside=inside):
                return frame.render(context)


@register.tag
def form(parser: Parser, token: Token) -> template.Node:
    """Show the form with this class name, for an optional subject. Takes `class` and `label`."""
    _, *words = token.split_contents()
    arguments = [parser.compile_filter(word) for word in words if "=" not in word]
    options = token_kwargs([word for word in words if "=" in word], parser)
    nodelist = parser.parse(("endform",))
    parser.delete_first_token()
    return _FormNode(arguments, options, nodelist)


@register.inclusion_tag("parts/fields.html", takes_context=True)
def fields(context: Context, *chosen: BoundField, wide: bool = False) -> dict[str, Any]:
    """Show fields with their labels, help and errors. `wide` gives each a whole row."""
    return {"fields": chosen or context["form"].visible_fields(), "wide": wide}
