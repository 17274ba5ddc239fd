# Tests of src/admin.
