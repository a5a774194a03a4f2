#include "support/expectations.hpp"

int main(int count, char** words) { return sennit::test::run_side_by_side(count, words); }
