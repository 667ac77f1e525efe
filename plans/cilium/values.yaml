# Your cluster's settings go here. `migrate plan` names each live one that these would lose.
{}
