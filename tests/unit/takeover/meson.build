# tests/system/test_takeover*.py run this.
executable('generation', 'generation.c', include_directories: private_includes, link_with: internal)
