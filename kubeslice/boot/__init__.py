"""What is installed for each boot: the units, the drop-ins and the record. `check` reads them too."""
