-- Two shops' orders in one database. All of it is made up.
CREATE TABLE customers (id INTEGER PRIMARY KEY, shop TEXT NOT NULL, country TEXT, email TEXT, card TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, day TEXT, total REAL, currency TEXT);
CREATE TABLE saved_queries (shop TEXT NOT NULL, author TEXT NOT NULL, title TEXT NOT NULL, query TEXT NOT NULL);

INSERT INTO customers VALUES
  (1, 'north', 'DE', 'customer1@example.com', '4242424242424242'),
  (2, 'north', 'GB', 'customer2@example.com', '4242424242424242'),
  (3, 'south', 'US', 'customer3@example.com', '4242424242424242');

INSERT INTO orders VALUES
  (1, 1, '2026-03-02', 120.0, 'EUR'),
  (2, 1, '2026-03-09', 30.5, 'EUR'),
  (3, 2, '2026-03-09', 80.0, 'GBP'),
  (4, 3, '2026-03-11', 999.0, 'USD');
