-- A car rental application that serves two firms, north and south, from one database.

CREATE TABLE bookings (
  id INTEGER PRIMARY KEY,
  tenant_id TEXT NOT NULL,
  customer_id INTEGER NOT NULL,
  car_id INTEGER NOT NULL,
  country TEXT NOT NULL,
  total INTEGER NOT NULL,
  email TEXT,
  phone TEXT,
  extra JSON
);
INSERT INTO bookings VALUES
  (1, 'north', 41, 1, 'GB', 12000, 'ann@example.com', '555-0101', '{"branch": "Hull", "passport": "X123"}'),
  (2, 'north', 41, 2, 'IE', 8000, 'ann@example.com', '555-0101', '{"branch": "York"}'),
  (3, 'north', 42, 1, 'GB', 4500, 'bob@example.com', '555-0102', '{"branch": "Hull"}'),
  (4, 'south', 43, 4, 'GB', 99000, 'cat@example.com', '555-0103', '{"branch": "Bath"}');

CREATE TABLE cars (id INTEGER PRIMARY KEY, tenant_id TEXT NOT NULL, model TEXT, policy_no TEXT, deleted_at TEXT);
INSERT INTO cars VALUES
  (1, 'north', 'Kia Ceed', 'P-881', NULL),
  (2, 'north', 'Fiat 500', NULL, NULL),
  (3, 'north', 'Ford Ka', 'P-102', '2025-03-01'),
  (4, 'south', 'Volvo V60', 'P-554', NULL);

CREATE TABLE fines (booking_id INTEGER NOT NULL REFERENCES bookings, amount INTEGER NOT NULL);
INSERT INTO fines VALUES (1, 6000), (4, 10000);

CREATE TABLE countries (code TEXT PRIMARY KEY, name TEXT NOT NULL);
INSERT INTO countries VALUES ('GB', 'United Kingdom'), ('IE', 'Ireland');

CREATE TABLE notes (
  booking_id INTEGER NOT NULL REFERENCES bookings,
  author TEXT NOT NULL,
  body TEXT NOT NULL,
  written_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
