from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("resilience", "0005_console")]

    # The guard's notes become one kind of sign, and the name goes to what is made of signs.
    operations = [migrations.RenameModel("Alert", "Concern")]
